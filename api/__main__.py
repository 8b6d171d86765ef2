from fabriclog.cli.main import run

run()
