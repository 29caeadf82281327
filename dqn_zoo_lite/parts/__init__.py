"""The building blocks of agents. `__init__.pyi` lists the public names.

They load on first use, so that an environment worker or a report does not wait for JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
