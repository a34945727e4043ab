"""A sweep in a notebook, stopped by the kernel's interrupt button."""

import re
import threading

import psutil
import pytest
from nbclient.exceptions import CellExecutionError

import fewsweep
from helpers import TINY
from kernel import jupyter, notebook_of, shown
from processes import until
from sweeps import HERE, assert_accounted_for, assert_as_if_undisturbed, scripted


@pytest.mark.slow
def test_a_sweep_shows_its_progress_and_resumes_after_an_interrupt(pack, tmp_path):
    (hold := tmp_path / "hold").touch()
    space = scripted(tmp_path, f"while step == 3 and os.path.exists({str(hold)!r}): time.sleep(.1)")
    given = {"pack": str(pack.folder), "name": "s", "settings": TINY}
    call = f"import fewsweep\nfewsweep.sweep({str(space)!r}, trials=2, cpus_per_trial=1, **{given})"
    notebook = notebook_of(call, call)
    (first, second), seen = notebook.cells, []
    with jupyter(notebook) as client:
        kernel = psutil.Process(client.km.provisioner.pid)

        def interrupt():
            try:
                seen.append(until(lambda: re.search(">running</td><td[^>]*>2<", shown(first))))
            finally:
                client.km.interrupt_kernel()

        threading.Thread(target=interrupt, daemon=True).start()
        with pytest.raises(CellExecutionError, match=r"KeyboardInterrupt.*The same call resumes"):
            client.execute_cell(first, 0)
        assert seen and kernel.children(recursive=True) == []
        stopped = fewsweep.status("s")
        assert (stopped.live, stopped.trials[0].state) == (False, "unfinished")
        assert max(trial.episodes_trained for trial in stopped.trials) == 2
        hold.unlink()
        client.execute_cell(second, 1)
    assert "2 of 2 trials ended" in shown(second) and "<table>" in shown(second)
    sweep = assert_accounted_for(HERE, "s", 2)
    assert_as_if_undisturbed(HERE, sweep, 0, pack, tmp_path / "plain")
