from math import ceil as ceil
from math import exp as exp
from math import fabs as fabs
from math import floor as floor
from math import isfinite as isfinite
from math import isnan as isnan
from math import log as log
from math import log1p as log1p
from math import log2 as log2
from math import log10 as log10
from math import pow as pow
from math import sqrt as sqrt

INFINITY: float
NAN: float

def fabsf(x: float) -> float: ...
def sqrtf(x: float) -> float: ...
def logf(x: float) -> float: ...
def log2f(x: float) -> float: ...
def exp2f(x: float) -> float: ...
def frexp(x: float, exponent: object) -> float: ...
