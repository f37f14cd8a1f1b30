"""vLLM's own API server, with one stand-in for a GPU.

vLLM's child processes import this file again, so they get the stand-in too.
"""

import torch

# MooncakeConnector asks which accelerator it runs on, and torch raises an error when there is none.
torch.accelerator.current_device_index = lambda: 0

if __name__ == "__main__":
    from vllm.entrypoints.launchers.api_server.entry import main

    main()
