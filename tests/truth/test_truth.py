import pytest

from survcli.findings import Claim
from tests.truth.suite import studies


def cases():
    for study in studies():
        for design in study.designs:
            if study.quick:
                yield pytest.param(study, design, study.quick, id=f"{study.name}-{design.name}")
            if study.slow:
                name = f"{study.name}-{design.name}-slow"
                yield pytest.param(study, design, study.slow, id=name, marks=pytest.mark.slow)


@pytest.mark.parametrize(("study", "design", "cohorts"), list(cases()))
def test_the_analysis_agrees_with_the_truth(study, design, cohorts):
    results = study.run(design, cohorts)
    assert results
    assert [str(result) for result in results if not result.holds] == []


def test_every_claim_is_tried_where_there_is_nothing_to_find():
    assert set().union(*(study.claims for study in studies())) == set(Claim)
