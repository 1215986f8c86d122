"""The participants that are written in Python. The third is declared in recibo.yaml."""

from recibo import Contribution, Participant, PeerReview, ResearchOutput


class Estimate(Contribution):
    yearly_cost_eur: int


researcher = Participant("researcher", contribution=ResearchOutput, review=PeerReview, timeout="3m")
finance = Participant("finance", contribution=Estimate, timeout="3m")
