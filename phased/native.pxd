# Names for C-contiguous array views, so that compiled modules can annotate with plain identifiers.
# typings/ tells mypy what each is in Python.

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint64_t

ctypedef const uint8_t[::1] Bytes
ctypedef uint8_t[::1] UInt8s
ctypedef int16_t[::1] Int16s
ctypedef int32_t[::1] Int32s
ctypedef int64_t[::1] Int64s
ctypedef uint64_t[::1] UInt64s
ctypedef float[::1] Floats
ctypedef double[::1] Doubles
ctypedef int32_t[:, ::1] Int32Rows
ctypedef int64_t[:, ::1] Int64Rows
ctypedef uint64_t[:, ::1] UInt64Rows
ctypedef float[:, ::1] FloatRows
ctypedef double[:, ::1] DoubleRows
ctypedef double[:, :, ::1] DoubleCube
