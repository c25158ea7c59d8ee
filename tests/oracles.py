"""The engine's arithmetic from its definitions, in plain float64 NumPy."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from patchpool.features.bank import ThresholdBank
from patchpool.features.geometry import cell_spans, orbits
from patchpool.network.layers import Convolution, Halving


def forms(array, symmetry):
    """Every flip or turn of (n, rows, columns, ...) that the symmetry ignores, itself first."""
    turns = range(4 if symmetry == "right-angles" else 1)
    turned = [np.rot90(array, count, axes=(1, 2)) for count in turns]
    return turned if symmetry == "none" else turned + [each[:, :, ::-1] for each in turned]


def halve(images):
    """Average two pixels along an even side, and three along an odd one."""
    for axis in (1, 2):
        length = images.shape[axis]
        windows = sliding_window_view(images, min(2 + length % 2, length), axis=axis)
        images = windows.mean(axis=-1).take(2 * np.arange(max(length // 2, 1)), axis=axis)
    return images


def at_level(images, level):
    return at_level(halve(images), level - 1) if level else images


def patches(bank, images):
    """(n, rows, columns, 25·bands), normalised if the bank is."""
    images = at_level(images.astype(np.float64), bank.level)
    edge = (bank.margin, bank.margin)
    images = np.pad(images, [(0, 0), edge, edge, (0, 0)], mode="edge")
    windows = np.moveaxis(sliding_window_view(images, (5, 5), axis=(1, 2)), 3, -1)
    rows = windows.reshape(*windows.shape[:3], -1)
    if not bank.normalised:
        return rows
    variances = rows.var(-1, keepdims=True) + bank.variance_floor
    return (rows - rows.mean(-1, keepdims=True)) / np.sqrt(variances)


def codes(bank, images):
    """The maps of the bank's own atoms, untransformed: (n, rows, columns, atoms, signs)."""
    rows, count = patches(bank, images), len(bank.atoms)
    if isinstance(bank, ThresholdBank):
        responses = rows @ bank.atoms.reshape(count, -1).T.astype(np.float64)
        upper, lower = bank.limits.T
        return np.stack([responses - upper, lower - responses], axis=-1).clip(0)
    everyone = np.concatenate(forms(bank.atoms, bank.symmetry)).reshape(-1, rows.shape[-1])
    whitened = rows @ bank.whitening
    distances = np.stack([np.linalg.norm(whitened - atom, axis=-1) for atom in everyone], axis=-1)
    return (distances.mean(-1, keepdims=True) - distances)[..., :count, None].clip(0)


def spans(bank, maps, grid):
    return [cell_spans(side + 4, 0, grid, bank.block) for side in maps.shape[1:3]]


def cells(bank, images, grid, reduce):
    """Pool the maps over each cell: (grid, grid, n, atoms, signs)."""
    maps = codes(bank, images)
    (tops, height), (lefts, width) = spans(bank, maps, grid)
    return np.array(
        [[reduce(maps[:, y : y + height, x : x + width], (1, 2)) for x in lefts] for y in tops]
    )


def features(extractor, images, boxes):
    """Every source over every box: (sources·boxes, n). A symmetry averages the image's forms."""
    parts = []
    for bank in extractor.banks:
        kinds = []
        for kind in extractor.kinds:
            reduce, views = {"max": np.max, "mean": np.mean}[kind], []
            for form in forms(images, bank.symmetry):
                own = cells(bank, form, extractor.grid, reduce)
                views.append([reduce(own[t:b, le:r], (0, 1)) for t, le, b, r in boxes])
            kinds.append(np.mean(views, axis=0) ** (0.5 if kind == "mean" else 1))
        # From (kinds, boxes, n, atoms, signs).
        parts.append(np.transpose(kinds, (3, 4, 0, 1, 2)).reshape(-1, len(images)))
    return np.concatenate(parts)


def rooted_blocks(bank, images, grid):
    """The root of every filter's codes, summed over blocks: (n, cells, blocks, maps)."""
    atoms = orbits(bank.atoms, bank.symmetry).reshape(-1, *bank.atoms.shape[1:])
    limits, side = bank.limits.repeat(bank.members, axis=0), bank.block
    maps = codes(replace(bank, atoms=atoms, limits=limits, symmetry="none"), images)
    (tops, height), (lefts, width) = spans(bank, maps, grid)
    own = np.stack([maps[:, y : y + height, x : x + width] for y in tops for x in lefts], axis=1)
    own = own.reshape(len(images), grid**2, height // side, side, width // side, side, -1)
    return np.sqrt(own.sum(axis=(3, 5))).reshape(len(images), grid**2, -1, bank.map_count)


def newton_schulz(matrices, steps=8):
    y, z = matrices, np.eye(matrices.shape[-1])
    for _ in range(steps):
        factor = 1.5 * np.eye(matrices.shape[-1]) - 0.5 * z @ y
        y, z = y @ factor, factor @ z
    return y


def channel_covariance(extractor, covariance, images, box):
    """All channels' covariance over a box and its forms, averaged over the image's forms.

    Also returns the trace of their uncentred moments, once the stored centre is subtracted.
    """
    grid, banks = extractor.grid, [b for b in extractor.banks if b.level == covariance.level]
    mask = np.zeros((1, grid, grid))
    mask[0, box[0] : box[2], box[1] : box[3]] = 1
    shares = np.mean(forms(mask, covariance.symmetry), axis=0).ravel() / mask.sum()
    axes = np.hstack([copy for part in covariance.map_axes() for copy in part])
    members = banks[0].members
    centre = np.tile(covariance.centre.reshape(-1, 1, 2), (1, members, 1)).ravel() / members
    views, traces = [], []
    for form in forms(images, covariance.symmetry):
        z = (np.concatenate([rooted_blocks(bank, form, grid) for bank in banks], 3) - centre) @ axes
        mean = np.einsum("c,nci->ni", shares, z.mean(axis=2))
        moments = np.einsum("c,ncbi,ncbj->nij", shares, z, z) / z.shape[2]
        views.append(moments - mean[:, :, None] * mean[:, None])
        traces.append(np.trace(moments, axis1=1, axis2=2))
    return np.mean(views, axis=0), np.mean(traces, axis=0)


def covariance_features(extractor, covariance, images):
    """1 + the entries of each region's root: (regions·entries, n)."""
    rows = []
    for box in covariance.boxes:
        matrix, uncentred = channel_covariance(extractor, covariance, images, box)
        matrix /= (np.trace(matrix, axis1=1, axis2=2) + 0.01 + 1e-3 * uncentred)[:, None, None]
        start = 0
        for copies, _, rank in (part.shape for part in covariance.map_axes()):
            own = slice(start, start + rank)
            root = newton_schulz(copies * matrix[:, own, own]) * np.sqrt(2 - np.eye(rank))
            rows.append(1 + root[:, *np.tril_indices(rank)].T)
            start += copies * rank
    return np.concatenate(rows)


def pool_planes(planes, kind, box):
    """Pool stored planes (planes, grid, grid, n) over one box."""
    top, left, bottom, right = box
    region = planes[:, top:bottom, left:right].astype(np.float64)
    return (region.max((1, 2)) if kind == "max" else np.sqrt(region.mean((1, 2)))).mean(axis=0)


def standardise(X, counted=slice(None)):
    """Batch norm of (n, features), with the statistics of the rows `counted`."""
    return (X - X[counted].mean(axis=0)) / np.sqrt(X[counted].var(axis=0) + 1e-5)


def loss(name, scores, targets):
    """Each image's loss, for scores (n, outputs) and class numbers, or as many values or signs."""
    if name == "squared":
        return np.square(scores - targets).sum(axis=1) / 2
    if name == "logistic":  # Each known tag is a softmax of two classes.
        pairs = np.stack([0 * scores, scores], axis=2).reshape(-1, 2)
        each = loss("softmax", pairs, (targets > 0).ravel().astype(int)).reshape(scores.shape)
        return (each * (targets != 0)).sum(axis=1)
    own = np.eye(scores.shape[1])[targets]
    if name == "softmax":
        wanted = 0.9 * own + 0.1 / scores.shape[1]
        return (wanted * (np.log(wanted) - scores + logsumexp(scores, axis=1)[:, None])).sum(axis=1)
    margins = (2 * own - 1) * scores
    terms = np.logaddexp(0, -margins) if name == "one-versus-all" else (1 - margins).clip(0) ** 2
    return terms.sum(axis=1)


def slopes(name, scores, targets, step=1e-6):
    """The derivative of `loss` by each score, from central differences."""
    nudges = step * np.eye(scores.shape[1])
    changes = [loss(name, scores + by, targets) - loss(name, scores - by, targets) for by in nudges]
    return np.transpose(changes) / (2 * step)


def fitted_scores(name, X, targets, outputs, penalty):
    """The scores of the head that minimises mean loss + (penalty/2)·‖W‖², with a free bias."""
    with_ones = np.c_[X, np.ones(len(X))]
    penalties = np.r_[np.full(X.shape[1], penalty), 0][:, None]

    def objective(flat):
        point = flat.reshape(-1, outputs)
        scores = with_ones @ point
        value = loss(name, scores, targets).mean() + (penalties * point**2).sum() / 2
        gradient = with_ones.T @ slopes(name, scores, targets) / len(X) + penalties * point
        return value, gradient.ravel()

    start = np.zeros(with_ones.shape[1] * outputs)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-12).x
    return with_ones @ best.reshape(-1, outputs)


def graft(X, maps, targets, outputs, count, decay, penalty, most_maps=np.inf):
    """Steps 7 and 8 by brute force, on standardised candidates (n, candidates)."""
    chosen = []
    for _ in range(count):
        scores = fitted_scores("one-versus-all", X[:, chosen], targets, outputs, penalty)
        gradients = X.T @ slopes("one-versus-all", scores, targets) / len(X)
        in_use = np.isin(maps, maps[chosen])
        merit = np.square(gradients).sum(axis=1) * (1 - decay * (1 - in_use))
        merit[chosen] = -1
        if len(set(maps[chosen])) >= most_maps:
            merit[~in_use] = -1
        chosen.append(int(merit.argmax()))
    return chosen


# A network's maps are (images, rows, columns, channels), with no border.


def windows(maps, side, edges="constant"):
    """Give each place's surroundings: (images, rows, columns, channels, side, side)."""
    padded = np.pad(maps.astype(float), [(0, 0), *[(side // 2,) * 2] * 2, (0, 0)], edges)
    return sliding_window_view(padded, (side, side), axis=(1, 2))


def convolved(maps, weights, edges="constant"):
    return np.tensordot(windows(maps, len(weights), edges), weights, [(4, 5, 3), (0, 1, 2)])


def weight_gradient(maps, slopes, side, edges="constant"):
    return np.einsum("nyxcij,nyxo->ijco", windows(maps, side, edges), slopes, optimize=True)


def largest_of_four(maps):
    return np.max([maps[:, y::2, x::2] for y in (0, 1) for x in (0, 1)], axis=0)


def slopes_of_largest(maps, slopes):
    """Every place that holds its square's maximum gets the whole slope."""
    peaks, slopes = (np.repeat(each, 2, 1).repeat(2, 2) for each in (largest_of_four(maps), slopes))
    return slopes * (maps == peaks)


def _doubling_matrix(length):
    centres = (np.arange(2 * length) + 0.5) / 2 - 0.5
    return np.transpose([np.interp(centres, np.arange(length), own) for own in np.eye(length)])


def doubled(maps):
    down, across = map(_doubling_matrix, maps.shape[1:3])
    return np.einsum("ay,bx,nyxc->nabc", down, across, maps, optimize=True)


def slopes_of_doubled(slopes):
    down, across = (_doubling_matrix(side // 2) for side in slopes.shape[1:3])
    return np.einsum("ay,bx,nabc->nyxc", down, across, slopes, optimize=True)


def last_map(layers, parameters, inputs):
    maps = dict(inputs)
    for layer in layers:
        source = maps[layer.source]
        if isinstance(layer, Convolution):
            edges = "edge" if layer.source in inputs else "constant"
            made = convolved(source, parameters[f"{layer.name}.weights"], edges)
            made = made + parameters[f"{layer.name}.bias"] + maps.get(layer.addend, 0)
            maps[layer.name] = made.clip(0) if layer.rectified else made
        else:
            maps[layer.name] = (largest_of_four if isinstance(layer, Halving) else doubled)(source)
    return maps[layers[-1].name]


def decided(scores):
    """Give each pixel's best class, and its probability out of 255."""
    return scores.argmax(axis=-1), 255 * softmax(scores.astype(float), axis=-1).max(axis=-1)


def pixel_losses(scores, labels, weights):
    """Give each pixel's weighted cross-entropy, which is zero for a label past the last class."""
    marks = labels[..., None] == np.arange(len(weights))
    own = scores[..., : len(weights)].astype(float)
    return (marks * weights * (logsumexp(own, axis=-1, keepdims=True) - own)).sum(axis=-1)
