"""The hand-over: gets pending pods onto the nodes that were bought for them. We never bind a pod.

`registration` holds each new Node with a taint, `admission` gives its pods the toleration, and `release` takes the
taint off again. `nominations` steers the pods for which that cannot be done, and `retries` those that the scheduler
has overlooked.
"""
