"""Table 1 and Figure 3 of Zhao, Li, Zhao and Chen (2016), with the controls that they lack."""

from patchpool.paper.reproduction import reproduce

__all__ = ["reproduce"]
