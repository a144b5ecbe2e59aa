"""A clean CSV file, and the rows that it must give."""

from datetime import date

import polars as pl

CLEAN = 'id,zip,price,day,name\n1,00501,1.5,2024-01-02,Zoë\n2,10001,,2024-02-01,"a, b"\n'
ROWS = pl.DataFrame(
    {
        "id": [1, 2],
        "zip": ["00501", "10001"],
        "price": [1.5, None],
        "day": [date(2024, 1, 2), date(2024, 2, 1)],
        "name": ["Zoë", "a, b"],
    }
)
