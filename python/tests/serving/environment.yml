# The Python that runs the engines whole. PyPI has no torch for the CPU alone, which vLLM's CPU kernels are linked to.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch=2.13.0=cpu*
  - torchvision=0.28.0
  - numpy=2.2.6
  - libnuma
  - pip
