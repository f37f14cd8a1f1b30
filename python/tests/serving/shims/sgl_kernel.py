"""Stands in for SGLang's compiled kernels, which PyPI has for CUDA only.

SGLang imports kernels by name even where it then uses plain torch. Every name exists here, and fails if it is called.
"""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*_, **__):
        raise NotImplementedError(f"sgl_kernel.{name} has no stand-in")

    return missing
