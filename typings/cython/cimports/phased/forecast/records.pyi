from phased.forecast.records import pack_errors as pack_errors
from phased.forecast.records import store_records as store_records
from phased.forecast.records import take_records as take_records
