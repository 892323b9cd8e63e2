"""`Skill` with a loop for everything, in NumPy and float64."""

import collections

import numpy as np


def closing_days(dates, issued, lag):
    """The first issue day that may use each row's outcome: infinite if none may, and NaN for a stale row."""

    def closes(date):
        later = [day for day in np.unique(issued) if day > issued[dates == date].min() and date + lag <= day]
        return min((day for day in later if dates[issued == day].min() > date), default=np.inf)

    days = np.array([closes(date) for date in dates])
    return np.where(issued >= days, np.nan, days)


def _median(values, weights):
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    return np.mean([values[order][np.argmax(below > 0.5 + tie)] for tie in (-1e-5, 1e-5)])


def _middle_half(values, weights):
    order = np.argsort(values)
    return 2 * np.diff(np.clip(np.r_[0, np.cumsum(weights[order])], 0.25, 0.75)) @ values[order]


def _over(values, scale):
    return np.clip(values / scale, -10, 10) if scale > 0 else 0 * values


def skill(experts, outcomes, dates, issued, series, lag, levels):
    """(T, L) advice on (N, T, L) predictions. `levels` is None for square loss."""
    square, count, closes = levels is None, len(experts), closing_days(dates, issued, lag)
    levels, powers = np.array([0.5] if square else levels), np.array([8, 32]) / (1 + square)
    shares, biases = np.zeros((2, 2, series.max() + 1, count)), np.zeros((2, 2, series.max() + 1))
    sizes, errors, leads, spreads, past = np.zeros(3), [], 0, collections.defaultdict(list), {}
    regrets, largest, moments, squares = np.zeros((2, count)), 0, np.zeros((count, count + 1)), 0
    for day in np.unique(issued):
        for date in np.unique(dates[(closes == day) & ~np.isnan(outcomes)]):
            rows = np.flatnonzero((dates == date) & (closes == day) & ~np.isnan(outcomes))
            shares[:, 1], biases[:, 1], moments = 0.9 * shares[:, 1], 0.9 * biases[:, 1], 0.99 * moments
            sizes, gains = sizes + np.array([1, len(set(series[rows])), len(rows)]), 0
            errors.append([])
            for t in rows:
                (advice, offers, scale), y, awake = past[t], outcomes[t], ~np.isnan(experts[:, t, 0])
                miss = y - experts[awake, t]
                loss = (miss**2 if square else np.maximum(levels * miss, (levels - 1) * miss)).sum(axis=1)
                shares[0, :, series[t]][:, awake] += loss / loss.mean() if loss.any() else 1
                shares[1, :, series[t]][:, awake] += 1
                biases[:, :, series[t]] += np.array([[y - offers[0, np.abs(levels - 0.5).argmin()]], [1]])
                errors[-1].append(error := _over(y - offers[0], scale))
                gains = gains + (offers - advice) @ (
                    2 * (y - advice) if square else (levels - (y < advice)) * (y != advice)
                )
                if square:
                    gaps = [np.where(awake, _over(experts[:, t, 0] - offers[each, 0], scale), 0) for each in (0, -1)]
                    regret = 2 * _over(y - offers[-1], scale) * gaps[1]
                    regrets, largest = regrets + np.array([regret, regret**2]), max(largest, (regret**2).max())
                    moments += np.outer(gaps[0], np.r_[gaps[0], error]) / max(1, abs(error[0]) / 2)
                    squares += gaps[0] @ gaps[0]
            gains = np.where(abs(gains) > 1e-9, gains, 0)
            leads = leads + np.array([gains, gains**2])
        today = np.flatnonzero(issued == day)
        spread = {t: np.nanmean(abs(experts[:, t] - np.nanmedian(experts[:, t], axis=0))) for t in today}
        for track in {(series[t], dates[t] - day) for t in today}:
            spreads[track].append([spread[t] for t in today if (series[t], dates[t] - day) == track])
        per_date, per_series = sizes[2] / sizes[:2] if sizes[0] else (1, 1)
        pooled = (shares[0].sum(axis=1) + per_date) / (shares[1].sum(axis=1) + per_date)
        recent, shift = (
            np.concatenate(errors[-100:] or [[0 * levels]]),
            min(len(errors), 100) / (min(len(errors), 100) + 4),
        )
        if square:
            shift *= np.clip(recent, *np.quantile(recent, [0.05, 0.95])).mean()
        else:
            shift *= np.quantile(recent, levels, axis=0).diagonal()
        open_days = 1 + len(set(issued[(issued < day) & (closes > day)]))
        for t in today:
            awake, own = ~np.isnan(experts[:, t, 0]), spreads[series[t], dates[t] - day][::-1]
            running = [sum(0.8**age * each(part) for age, part in enumerate(own)) for each in (sum, len)]
            table, scale = experts[awake, t], (spread[t] + running[0] / running[1]) / 2
            skills = (shares[0, :, series[t]] + 8 * per_series * pooled) / (shares[1, :, series[t]] + 8 * per_series)
            blend = np.mean([each**-power / (each**-power).sum() for each in skills[:, awake] for power in powers], 0)
            first = blend if square else pooled[1, awake] ** -8 / (pooled[1, awake] ** -8).sum()
            anchor = blend @ table if square else np.array([_median(values, first) for values in table.T])
            offers = [
                anchor,
                np.median(table, axis=0),
                table.mean(axis=0),
                [_middle_half(each, first) for each in table.T],
            ]
            offers += [
                anchor + each for each in (scale * shift, *(biases[0, :, series[t]] / (biases[1, :, series[t]] + 4)))
            ]
            if square:
                slopes = np.linalg.solve(
                    moments[:, :-1] + (squares / max(sizes[0], 1) or 1) * np.eye(count), moments[:, -1]
                )
                offers.append(anchor + scale * slopes[awake] @ _over(table[:, 0] - anchor, scale))
                earned = (np.maximum(regrets[0], 0) / (regrets[1] + (largest or 1)))[awake]
                blend = earned / earned.sum() if earned.any() else np.full(len(table), 1 / len(table))
            offers = np.array([*offers, blend @ table])
            trust = np.eye(len(offers))[0]
            if sizes[0]:
                score = np.maximum(leads[0], 0) ** 2 / np.where(leads[1] > 0, 2 * open_days * leads[1], 1)
                trust += np.expm1(np.minimum(score, 50)) / len(offers)
            past[t] = np.sort(trust @ offers / trust.sum()), offers, scale
    return np.array([past[t][0] for t in range(len(dates))])
