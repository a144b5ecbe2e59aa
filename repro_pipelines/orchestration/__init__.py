"""All of Dagster: assets, resources, sensors, and launching runs.

The logic lives in the layers below.
"""
