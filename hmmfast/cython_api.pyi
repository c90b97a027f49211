from enum import IntEnum

class Status(IntEnum):
    OK = 0
    BAD_SIZES = 1
    BAD_START = 2
    BAD_TRANS = 3
    BAD_LOG_EMIT = 4
    NO_MEMORY = 5
