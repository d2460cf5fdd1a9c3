from offtake.connectors.files.disk import Disk


def test_a_sync_of_one_new_file_lists_once_and_opens_only_that(project, monkeypatch):
    folder = project.folder.parent / "drop"
    folder.mkdir()
    for n in range(1000):
        (folder / f"{n}.csv").write_text(f"id\n{n}\n")
    project.declare(type="files", path=str(folder), tables={"t": {"match": "*.csv"}})
    assert len(project.new()) == 1000

    listings, opened, list_files, fetch = [], set(), Disk.list, Disk.fetch
    monkeypatch.setattr(Disk, "list", lambda *given: listings.append(given) or list_files(*given))
    monkeypatch.setattr(Disk, "fetch", lambda *given: opened.add(given[1].key) or fetch(*given))
    (folder / "new.csv").write_text("id,more\nnew,1\n")
    assert project.new() == [{"id": "new", "more": "1"}]
    assert (len(listings), opened) == (1, {"new.csv"})
