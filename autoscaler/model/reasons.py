"""One vocabulary for plans, events, metrics and docs. Where cluster-autoscaler has a word, we use it."""

from enum import StrEnum

import msgspec


class Code(StrEnum):
    # Why a pod stays pending
    UNSCHEDULABLE = "Unschedulable"
    LIMIT_REACHED = "LimitReached"
    SCHEDULING_GATED = "SchedulingGated"
    EXPENDABLE = "Expendable"
    UNKNOWN_SCHEDULER = "UnknownScheduler"
    DAEMON_POD = "DaemonPod"
    INVALID_POD = "InvalidPod"
    TERMINATING = "Terminating"
    SCALE_UP_DELAYED = "ScaleUpDelayed"

    # Why a pool does not change
    BACKED_OFF = "BackedOff"
    PAUSED = "Paused"
    FROZEN = "Frozen"
    ROLLOUT = "Rollout"
    PROVIDER_DOWN = "ProviderDown"
    CANNOT_TARGET = "CannotTarget"

    # Why a node stays
    NOT_MANAGED = "NotManaged"
    CONSOLIDATION_OFF = "ConsolidationOff"
    NOT_EMPTY = "NotEmpty"
    ARRIVING = "Arriving"
    LEAVING = "Leaving"
    UNREADY = "Unready"
    CLUSTER_UNHEALTHY = "ClusterUnhealthy"
    MIN_SIZE = "NodeGroupMinSizeReached"
    SCALE_DOWN_DISABLED = "ScaleDownDisabledAnnotation"
    NOT_UNDERUTILIZED = "NotUnderutilized"
    NOT_UNNEEDED_LONG_ENOUGH = "NotUnneededLongEnough"
    RECENTLY_CHANGED = "RecentlyChanged"
    NOT_EXAMINED = "NotExamined"
    MOVE_LIMIT_REACHED = "MoveLimitReached"
    REPLACEMENT_UNDER_WAY = "ReplacementUnderWay"
    OUTSIDE_WINDOW = "OutsideDisruptionWindow"
    MOVES_NOT_ALLOWED = "MovesNotAllowed"
    RESTING = "WorkloadRecentlyMoved"
    SAVES_TOO_LITTLE = "SavesTooLittle"
    ZONE_PREFERENCE = "ZonePreference"
    GATHERS = "WouldGatherWorkload"
    NEEDED = "NeededByPendingPod"
    NO_PLACE = "NoPlaceToMovePods"
    NOT_REPLICATED = "NotReplicated"
    NOT_SAFE_TO_EVICT = "NotSafeToEvictAnnotation"
    LOCAL_STORAGE = "LocalStorageRequested"
    SYSTEM_POD = "UnmovableKubeSystemPod"
    BUDGET = "NotEnoughPdb"
    JOB = "UnfinishedJob"
    GANG = "RunningGang"
    GAP = "WouldLeaveGap"
    SHARED_DISK = "SharedDisk"
    BLOCKED_BY_POD = "BlockedByPod"


class Reason(msgspec.Struct, frozen=True):
    reason: Code
    message: str


class Notice(msgspec.Struct, frozen=True):
    """A warning about one object."""

    object: str
    message: str
