"""Scripts that run inside the environment being validated.

They use the standard library of Python 3.7, the package under test, and nothing of cudalock outside
this folder. Each has a function `checks(plan)` that yields a name and a function for every check;
`runner` calls them. `frameworks.toml` says which package selects each `kernel_` probe.
"""
