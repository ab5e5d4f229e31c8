import pytest
from raised_cases import RAISED


@pytest.mark.parametrize("name", RAISED)
def test_the_case_trips_its_rule_alone_and_its_neighbour_is_clean(name, tmp_path):
    assert set(RAISED[name](True, tmp_path)) == {name}
    assert RAISED[name](False, tmp_path) == []
