"""Input for FFmpeg's scaler, which rejects every colour matrix that is not a linear YCbCr one."""

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

# Matrix coefficients of ITU-T H.273.
YCGCO, BT2020_NON_CONSTANT_LUMINANCE = 8, 9
_YCGCO_TO_RGB = np.array([[1, -1, 1, 0], [1, 1, 0, -128], [1, -1, -1, 256]], np.float32)


def convert_unsupported_colorspace(frame: av.VideoFrame) -> av.VideoFrame:
    """Converts YCgCo to RGB. BT.2020 approximates constant luminance, ICtCp and the other later matrices."""
    if frame.colorspace > BT2020_NON_CONSTANT_LUMINANCE:
        frame.colorspace = BT2020_NON_CONSTANT_LUMINANCE
    if frame.colorspace != YCGCO:
        return frame
    # With equal source and destination matrices, the scaler changes only the subsampling and the range.
    matrix = Colorspace.ITU709
    planes = frame.reformat(
        format="yuv444p", src_colorspace=matrix, dst_colorspace=matrix, dst_color_range=ColorRange.JPEG
    )
    rgb = cv2.transform(np.moveaxis(np.asarray(planes.to_ndarray(), np.uint8), 0, -1).copy(), _YCGCO_TO_RGB)
    return av.VideoFrame.from_ndarray(np.asarray(rgb, np.uint8), "rgb24")
