"""Runs notebooks and stores their outputs, without what is left of progress bars: python refresh.py FILE..."""

import sys

import nbclient
import nbformat

for path in sys.argv[1:]:
    notebook = nbclient.execute(nbformat.read(path, as_version=4), coalesce_streams=True, record_timing=False)
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            if "text" in output:
                output.text = output.text.rstrip()
                if not output.text:
                    cell.outputs.remove(output)
    nbformat.write(notebook, path)
