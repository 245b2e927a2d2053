"""The degradations that `degradation=` can name."""

from fsr.degradation.base import Degradation
from fsr.registry import Registry

DEGRADATIONS: Registry[Degradation] = Registry(
    "degradation",
    {
        "bicubic": "fsr.degradation.base:BicubicDegradation",
        "blur": "fsr.degradation.blur:BlurDegradation",
        "realistic": "fsr.degradation.realistic:RealisticDegradation",
        "blind": "fsr.degradation.blind:BlindDegradation",
        "fei": "fsr.degradation.fei:FeiDegradation",
        "occlusion": "fsr.degradation.occlusion:OcclusionDegradation",
    },
)
