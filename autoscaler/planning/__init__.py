"""From a snapshot to a plan. Python does the arithmetic; the scheduler has the last word.

Each part imports only those below it:

    planners     shares two of them between the controllers
    planner      the asynchronous way in
    core         one plan, drain proof or explanation, from start to end
    result/      the Plan, and the lower bound on its cost
    scaledown/   which nodes to remove or replace
    scaleup/     which nodes to buy for pending pods
    simulation/  questions to the real scheduler
    state/       the snapshot as simulated nodes, templates and constraints
    packing/     bin packing, on numbers alone
"""
