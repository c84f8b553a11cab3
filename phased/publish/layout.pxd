# The fixed arrays of the JSON writer. typings/ describes them to mypy.

cdef extern from *:
    ctypedef unsigned long long Wide "unsigned __int128"

cdef enum:
    MOST_DECIMALS = 22  # 10**22 is the largest power of ten that a double holds exactly
    LONGEST = 32  # bytes of a number

ctypedef double Tens[MOST_DECIMALS + 1]
ctypedef unsigned long long Fives[MOST_DECIMALS + 1]
ctypedef char Digits[2 * LONGEST]

