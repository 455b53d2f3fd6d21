import logging
from pathlib import Path

import evoarch


def test_messages_can_be_redirected_and_silenced(search, capsys, monkeypatch):
    def resume_finished_search():
        search(len, {"x": [1]}, direction="minimize", budget={"evaluations": 1}, output="o")
        return capsys.readouterr().err

    logger = logging.getLogger(evoarch.__name__)
    resume_finished_search()
    assert "nothing was trained" in resume_finished_search()
    logger.setLevel(logging.WARNING)
    try:
        assert resume_finished_search() == ""
    finally:
        logger.setLevel(logging.INFO)
    monkeypatch.setattr(logger, "handlers", [handler := logging.FileHandler("log")])
    assert resume_finished_search() == ""
    handler.close()
    assert "nothing was trained" in Path("log").read_text()
