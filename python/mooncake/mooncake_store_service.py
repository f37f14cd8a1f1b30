"""`python -m mooncake.mooncake_store_service` is the command `mc_store_rest_server`."""

from mooncake._commands import rest_server

if __name__ == "__main__":
    rest_server()
