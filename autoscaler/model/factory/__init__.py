"""The one place that makes pods which do not exist yet, as Kubernetes would. Start at `making.py`.

Successors, what-if workloads, reserved room and the daemons of new nodes all come from here.

| File | Plays |
|---|---|
| `revisions.py` | A controller, as it chooses among its templates |
| `controllers.py` | A controller, as it adds labels, tolerations and volumes |
| `../admission.py` | The API server |
| `claims.py` | The controllers that make a pod's claims |
| `successors.py`, `demands.py` | All of them, and the webhooks whose work a running pod shows |
"""
