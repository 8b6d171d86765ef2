"""One site's additions to fabriclog. docs/extending.md explains them."""
