"""Log loss of win, draw and loss forecasts from Elo ratings run through a league's history, with
home advantage, larger updates for wide margins and early rounds, and a pull to the mean each
summer. Sports analysts and bookmakers tune the constants and the opening ratings on it.
"""

import math

import numpy as np

from benchmarks.workloads._peers import import_jax, jitted

FAMILY = "scalar-loop"
WRT = (0, 1)

MEAN, EARLY_GAMES = 1500.0, 6


def expected_score(difference):
    return 1 / (1 + 10 ** (-difference / 400))


def f(params, opening, season, home, away, home_goals, away_goals):
    k_factor, advantage, draw_width, margin_power, early_boost, carry_over = params
    ratings = opening.copy()
    played = [0] * len(ratings)
    loss = 0.0
    for m in range(len(home)):
        if m > 0 and season[m] != season[m - 1]:
            for team in range(len(ratings)):
                ratings[team] = MEAN + carry_over * (ratings[team] - MEAN)
                played[team] = 0
        h, a = home[m], away[m]
        edge = ratings[h] + advantage - ratings[a]
        p_home = expected_score(edge - draw_width)
        p_away = expected_score(-edge - draw_width)
        margin = home_goals[m] - away_goals[m]
        if margin > 0:
            score, p = 1.0, p_home
        elif margin < 0:
            score, p = 0.0, p_away
        else:
            score, p = 0.5, 1 - p_home - p_away
        loss -= math.log(p)
        k = k_factor
        if abs(margin) > 1:
            k *= abs(margin) ** margin_power
        if min(played[h], played[a]) < EARLY_GAMES:
            k *= early_boost
        change = k * (score - expected_score(edge))
        ratings[h] += change
        ratings[a] -= change
        played[h] += 1
        played[a] += 1
    return loss / len(home)


def make_args(size, rng):
    """Double round robins, in order of play: every team plays once in each round."""
    teams, seasons = {"small": (16, 3), "large": (24, 120)}[size]
    circle = np.array([[0, *np.roll(np.arange(1, teams), r)] for r in range(teams - 1)])
    first, second = circle[:, : teams // 2].ravel(), circle[:, : teams // 2 - 1 : -1].ravel()
    draws = np.array([rng.permutation(teams) for _ in range(seasons)])
    home, away = draws[:, np.r_[first, second]].ravel(), draws[:, np.r_[second, first]].ravel()
    season = np.arange(seasons).repeat(teams * (teams - 1))
    strength = rng.normal(0, 0.2, teams) + rng.normal(0, 0.1, (seasons, teams))
    edge = strength[season, home] - strength[season, away]
    goals = rng.poisson(1.5 * np.exp(edge)), rng.poisson(1.15 * np.exp(-edge))
    params = np.array([18.0, 60.0, 100.0, 0.6, 1.4, 0.8]) * rng.uniform(0.9, 1.1, 6)
    return params, MEAN + 400 * strength[0] + rng.normal(0, 40, teams), season, home, away, *goals


# Peers


def _jax(args):
    jax, jnp = import_jax()
    teams = len(args[1])
    shape = (-1, 2 * (teams - 1), teams // 2)

    def loss(params, opening, season, home, away, home_goals, away_goals):
        """Only the updates are scanned, a match at a time (faster than a round at a time)."""
        k_factor, advantage, draw_width, margin_power, early_boost, carry_over = params
        unit = math.log(10) / 400
        margin = (home_goals - away_goals).reshape(shape)
        early = jnp.where(jnp.arange(shape[1]) < EARLY_GAMES, early_boost, 1.0)[:, None]
        by_margin = jnp.maximum(jnp.arange(32.0), 1) ** margin_power
        ks = unit * k_factor * early * by_margin[jnp.abs(margin)]

        def one_match(ratings, row):
            h, a, k, score = row
            edge = ratings[h] - ratings[a] + unit * advantage
            change = k * (score - jax.nn.sigmoid(edge))
            return ratings.at[h].add(change).at[a].add(-change), edge

        def one_season(ratings, rows):
            ratings, edges = jax.lax.scan(one_match, ratings, [r.ravel() for r in rows])
            return carry_over * ratings, edges.reshape(shape[1:])

        rows = home.reshape(shape), away.reshape(shape), ks, 0.5 + 0.5 * jnp.sign(margin)
        odds = jnp.exp(jax.lax.scan(one_season, unit * (opening - MEAN), rows)[1])
        width = jnp.exp(unit * draw_width)
        p_home, p_away = odds / (odds + width), 1 / (1 + odds * width)
        p = jnp.where(margin > 0, p_home, jnp.where(margin < 0, p_away, 1 - p_home - p_away))
        return -jnp.mean(jnp.log(p))

    return jitted(jax.grad(loss, WRT), args)


PEERS = {"jax": _jax}
