"""The losses of Monodepth2 (Godard et al., 2019). Images are (..., height, width, channels), in 0..1."""

from keras import ops

from depth.training.geometry import Tensor

FLOW_TOLERANCE_PIXELS, FLOW_PATCH_SIZE = 0.2, 7
SSIM_WEIGHT = 0.85
SSIM_MEAN_CONSTANT, SSIM_VARIANCE_CONSTANT = 0.01**2, 0.03**2


def pool_images(images: Tensor, size: int = 3, stride: int = 1) -> Tensor:
    pooled = ops.average_pool(ops.reshape(images, (-1, *images.shape[-3:])), size, stride, padding="valid")
    return ops.reshape(pooled, (-1, *images.shape[1:-3], *pooled.shape[1:]))


def compute_photometric_error(images: Tensor, targets: Tensor) -> Tensor:
    """3x3 SSIM mixed with L1, for each pixel except those of the one-pixel border."""
    mean, target_mean = pool_images(images), pool_images(targets)
    mean_product, mean_squares = mean * target_mean, mean**2 + target_mean**2
    covariance = pool_images(images * targets) - mean_product
    variance_sum = pool_images(images**2 + targets**2) - mean_squares
    ssim = (2 * mean_product + SSIM_MEAN_CONSTANT) * (2 * covariance + SSIM_VARIANCE_CONSTANT)
    ssim /= (mean_squares + SSIM_MEAN_CONSTANT) * (variance_sum + SSIM_VARIANCE_CONSTANT)
    absolute_error = ops.abs(images - targets)[..., 1:-1, 1:-1, :]
    return ops.mean(SSIM_WEIGHT * (1 - ssim) / 2 + (1 - SSIM_WEIGHT) * absolute_error, axis=-1)


def compute_reprojection_loss(errors: Tensor, identity_errors: Tensor) -> tuple[Tensor, Tensor]:
    """The auto-masked minimum reprojection loss of each sample, and the fraction of its pixels not masked.

    The photometric `errors` are (batch, source, scale, height, width); those of the unwarped sources have one
    scale. The minimum over sources handles occlusion. A pixel that an unwarped source matches better, as on a
    vehicle that moves with the camera, has no gradient.
    """
    error, identity_error = ops.min(errors, axis=1), ops.min(identity_errors, axis=1)
    is_unmasked = error < identity_error
    loss = ops.where(is_unmasked, error, identity_error)
    return ops.mean(loss, axis=(1, 2, 3)), ops.mean(ops.cast(is_unmasked, "float32"), axis=(1, 2, 3))


def compute_flow_loss(projected: Tensor, matched: Tensor, is_hint: Tensor, targets: Tensor) -> Tensor:
    """The distance between the `projected` coordinates and those that optical flow `matched`.

    Unlike the photometric error, it has a useful gradient far from the solution. `is_hint` selects the pixels
    where the flow reconstructs the target better, as in Depth Hints (Watson et al., 2019). The structure
    tensor of `targets` discounts the distance along an edge: flow is blind to motion along a lane marking.
    """
    height, width = projected.shape[-3:-1]
    dx, dy = targets[:, 1:-1, 2:] - targets[:, 1:-1, :-2], targets[:, 2:, 1:-1] - targets[:, :-2, 1:-1]
    products = ops.concatenate([dx * dx, dx * dy, dy * dy], axis=-1)
    xx, xy, yy = ops.unstack(ops.average_pool(products, FLOW_PATCH_SIZE, 1, "same")[:, None, None], axis=-1)
    offsets = (projected - matched)[..., 1:-1, 1:-1, :]
    x, y = offsets[..., 0] * (width / 2), offsets[..., 1] * (height / 2)
    squares = (xx * x * x + 2 * xy * x * y + yy * y * y) / (xx + yy + 1e-4)
    losses = ops.log1p(squares / FLOW_TOLERANCE_PIXELS**2) / 2
    return ops.mean(ops.where(is_hint, losses, 0.0), axis=(1, 2, 3, 4))


def compute_road_loss(inverse_depth: Tensor) -> Tensor:
    """Penalises a pixel in the image's lower half for being farther than the one above it.

    A bonnet and plain asphalt show no motion, which the other losses take for distance.
    """
    lower_half = ops.log(inverse_depth[:, :, inverse_depth.shape[2] // 2 :])
    return ops.mean(ops.relu(-ops.diff(lower_half, axis=2)), axis=(1, 2, 3))


def compute_smoothness_loss(inverse_depth: Tensor, images: Tensor) -> Tensor:
    """The gradient of `inverse_depth` (batch, scale, height, width), discounted at the edges in `images`."""
    loss = 0.0
    for axis in (-2, -1):
        edges = ops.mean(ops.abs(ops.diff(images, axis=axis - 1)), axis=-1)[:, None]
        loss += ops.mean(ops.abs(ops.diff(inverse_depth, axis=axis)) * ops.exp(-edges), axis=(1, 2, 3))
    return loss
