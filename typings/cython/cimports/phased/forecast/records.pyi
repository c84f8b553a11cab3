from phased.forecast.records import pack_errors as pack_errors
from phased.forecast.records import store_record as store_record
from phased.forecast.records import take_record as take_record
