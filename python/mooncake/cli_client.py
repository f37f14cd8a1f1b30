"""`python -m mooncake.cli_client` is mooncake_client."""

from ._commands import client as main

if __name__ == "__main__":
    main()
