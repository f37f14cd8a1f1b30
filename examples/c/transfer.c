/* Writes into a peer's buffer with the transfer engine. Both ends are in this process, for brevity. */
#include <stdio.h>

#include <mooncake_engine.h>

int main(void) {
    mooncake_engine sender = mooncake_engine_open("127.0.0.1", "P2PHANDSHAKE", "tcp", NULL);
    mooncake_engine receiver = mooncake_engine_open("127.0.0.1", "P2PHANDSHAKE", "tcp", NULL);
    char *inbox = mooncake_engine_allocate(receiver, 4096);

    /* The receiver would send its name and the buffer's address over a channel of your own. */
    char peer[32];
    snprintf(peer, sizeof peer, "127.0.0.1:%d", mooncake_engine_port(receiver));
    uint64_t remote = (uintptr_t)inbox;

    char message[] = "hello";
    void *local = message;
    size_t size = sizeof message;
    int code = mooncake_engine_transfer(sender, MOONCAKE_ENGINE_WRITE, peer, 1, &local, &remote, &size);
    if (code == MOONCAKE_ENGINE_OK) {
        printf("the peer holds: %s\n", inbox);
    }
    mooncake_engine_close(sender);
    mooncake_engine_close(receiver);
    return code != MOONCAKE_ENGINE_OK;
}
