"""A mirror kept by change capture."""

import pytest

from tests.capture.postgres import PostgresSubject


@pytest.fixture
def subject(project, postgres_db, tmp_path):
    (tmp_path / "unused").mkdir()
    subject = PostgresSubject(postgres_db, tmp_path / "unused")
    subject.project = project
    yield subject
    project.state("reset")  # which drops the slot


def test_the_log_names_what_is_replaced_and_removed(subject, project):
    def synced(*flags):
        return project.extent(*flags), {row["id"]: row["n"] for row in project.rows()}

    subject.create("t")
    subject.insert("t", *((key, 0, "") for key in range(50)))
    subject.capture()
    extent, rows = synced()
    assert extent["whole"]

    subject.update("t", 1, 5)
    subject.rekey("t", 2, 200)
    subject.delete("t", 3)
    rows = {key: n for key, n in rows.items() if key not in (2, 3)} | {1: 5, 200: 0}
    equal = {"missing": 0, "extra": 0, "different": 0}
    assert synced("--compare") == ({"whole": False, "removed": 2, "compared": equal}, rows)

    subject.delete("t", 200)
    del rows[200]
    assert synced() == ({"whole": False, "removed": 1}, rows)
    stored = project.stored()
    assert synced() == ({"whole": False, "removed": 0}, rows)
    assert project.stored() == stored

    subject.execute("ALTER TABLE t ADD c int DEFAULT 7")
    project.sync()
    assert {row["c"] for row in project.rows()} == {7}

    subject.truncate("t")
    subject.insert("t", (9, 9, ""))
    extent, rows = synced()
    assert (extent["whole"], rows) == (True, {9: 9})


def test_a_table_that_the_log_cannot_serve_lands_again_only_if_it_differs(subject, project):
    subject.create("t")
    subject.execute("CREATE TABLE u (n int); INSERT INTO u VALUES (1), (1)")
    subject.capture("t", "u")
    project.sync()
    stored = project.stored("u")
    subject.insert("t", (1, 1, ""))

    assert project.extent(name="u") == {"whole": False, "removed": 0}
    assert project.stored("u") == stored

    for change, left in (("UPDATE u SET n = 2", [{"n": 2}] * 2), ("DELETE FROM u", [])):
        subject.execute(change)
        assert project.extent(name="u")["whole"]
        assert project.rows("u") == left
