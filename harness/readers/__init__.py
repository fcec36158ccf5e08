"""One file per format. Each yields clips and owns its splits."""

from harness.errors import HarnessError, suggest
from harness.readers.base import Reader
from harness.readers.csv import Csv
from harness.readers.ctrgcn_npz import CtrGcnNpz
from harness.readers.kinetics import Kinetics
from harness.readers.npy import Npy
from harness.readers.ntu import Ntu60, Ntu120
from harness.readers.openpose import OpenPose
from harness.readers.pku_mmd import PkuMmd
from harness.readers.pyskl import Pyskl
from harness.readers.sbu import Sbu
from harness.readers.synthetic import Synthetic
from harness.readers.ucla import Ucla

READERS: dict[str, type[Reader]] = {
    "ntu60": Ntu60,
    "ntu120": Ntu120,
    "sbu": Sbu,
    "ucla": Ucla,
    "pku-mmd": PkuMmd,
    "synthetic": Synthetic,
    "csv": Csv,
    "npy": Npy,
    "pyskl": Pyskl,
    "ctrgcn-npz": CtrGcnNpz,
    "kinetics": Kinetics,
    "openpose": OpenPose,
}


def reader_for(format: str) -> type[Reader]:
    if format not in READERS:
        raise HarnessError(f"Unknown format '{format}'. {suggest(format, READERS)}")
    return READERS[format]
