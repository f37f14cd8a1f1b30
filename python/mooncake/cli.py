"""`python -m mooncake.cli` is mooncake_master."""

from ._commands import master as main

if __name__ == "__main__":
    main()
