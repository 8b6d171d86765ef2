"""What each view and column means, as comments that any DuckDB client can list."""


def comment_statements(view_name: str) -> list[str]:
    """The `COMMENT ON` statements to run once the view is made."""
    return []
