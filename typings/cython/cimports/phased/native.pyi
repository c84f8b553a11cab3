from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = bytes | bytearray | memoryview
UInt8s: TypeAlias = NDArray[np.uint8]
Int16s: TypeAlias = NDArray[np.int16]
Int32s: TypeAlias = NDArray[np.int32]
Int64s: TypeAlias = NDArray[np.int64]
UInt64s: TypeAlias = NDArray[np.uint64]
Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Int32Rows: TypeAlias = NDArray[np.int32]
Int64Rows: TypeAlias = NDArray[np.int64]
UInt64Rows: TypeAlias = NDArray[np.uint64]
FloatRows: TypeAlias = NDArray[np.float32]
DoubleRows: TypeAlias = NDArray[np.float64]
DoubleCube: TypeAlias = NDArray[np.float64]
