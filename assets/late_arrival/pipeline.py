"""Will a flight out of New York arrive more than 15 minutes late?"""

import pandera.polars as pa

from repro_pipelines import DeltaSource, Gate, Pipeline, Split


class LateArrivalRows(pa.DataFrameModel):
    flight_id: int
    month: int = pa.Field(in_range={"min_value": 1, "max_value": 12})
    origin: str = pa.Field(isin=["EWR", "JFK", "LGA"])
    distance: int = pa.Field(gt=0)
    humid: float = pa.Field(nullable=True, in_range={"min_value": 0, "max_value": 100})
    late: bool


late_arrival = Pipeline(
    name="late_arrival",
    sources=[
        DeltaSource("flights", "warehouse/flights"),
        DeltaSource("weather", "warehouse/weather"),
    ],
    query="""
        SELECT f.flight_id, f.month, f.day, f.sched_dep_time, f.carrier, f.origin, f.dest,
               f.distance, w.temp, w.humid, w.wind_speed, w.precip, w.pressure, w.visib,
               f.arr_delay > 15 AS late
        FROM flights f
        LEFT JOIN weather w ON f.origin = w.origin AND f.time_hour = w.time_hour
        WHERE f.arr_delay IS NOT NULL
    """,
    key="flight_id",
    target="late",
    schema=LateArrivalRows,
    split=Split(train=0.7, val=0.15, test=0.15),
    trainer="assets.late_arrival.trainer",
    params={"max_depth": 6, "max_iter": 60},
    seed=7,
    gate=Gate(at_least={"test_auc": 0.65}),
)
