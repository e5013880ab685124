"""How far is a softmax, this one or any other, from the formula in the textbook?"""

from idealmax.ideal.auditing import audit
from idealmax.ideal.findings import Finding, Report
from idealmax.ideal.formula import exact, naive
from idealmax.ideal.steps import Explanation, explain
from idealmax.ideal.ulps import distance

__all__ = ["Explanation", "Finding", "Report", "audit", "distance", "exact", "explain", "naive"]
