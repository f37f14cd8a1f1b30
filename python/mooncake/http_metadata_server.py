"""`python -m mooncake.http_metadata_server` is the command `mooncake_http_metadata_server`."""

from mooncake._commands import metadata_server

if __name__ == "__main__":
    metadata_server()
