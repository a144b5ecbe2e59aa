import pytest
from data.warehouse import Warehouse
from projects import Project


@pytest.fixture
def warehouse(tmp_path):
    """An empty store, beside a Delta source that has the usual hundred rows."""
    warehouse = Warehouse(tmp_path)
    warehouse.write_source(Project.some_rows())
    return warehouse
