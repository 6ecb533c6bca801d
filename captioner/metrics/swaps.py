"""The swap test: with two things in a photo, does the map go to the one that is named?"""

from collections.abc import Mapping
from itertools import combinations

from captioner.data.regions import Region

AREAS = (0.02, 0.5)  # of the photo
OVERLAP = 0.1  # of the smaller region


def swap_pairs(things: Mapping[str, Region]) -> list[tuple[str, str]]:
    """The pairs of categories that are each of a fair size, and barely overlap."""
    areas = {name: region.area for name, region in things.items()}
    sized = sorted(name for name, area in areas.items() if AREAS[0] <= area <= AREAS[1])

    def apart(x: str, y: str) -> bool:
        shared = areas[x] + areas[y] - Region(things[x].boxes + things[y].boxes).area
        return shared < OVERLAP * min(areas[x], areas[y])

    return [pair for pair in combinations(sized, 2) if apart(*pair)]
