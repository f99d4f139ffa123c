"""Draw files of the kinds that instruments write."""

import io

import imagecodecs
import numpy as np
import pydicom
import tifffile

from tests.data.photos import picture

PATIENT = "Quixley^Zebedee"


def tones(seed=0, colour=False):
    """A picture's values from 0 to 1, which it nearly fills."""
    values = np.asarray(picture(seed) if colour else picture(seed).convert("L"), float)
    return 0.02 + 0.96 * (values - values.min()) / np.ptp(values)


def png(values):
    return imagecodecs.png_encode(values)


def tiff(values, **options):
    file = io.BytesIO()
    if values.shape[2:] == (3,):
        options = {"photometric": "rgb"} | options
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def item(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def dicom(values, photometric="MONOCHROME2", syntax=None, preamble=None, **attributes):
    dataset = item(PatientName=PATIENT, SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage)
    dataset.set_pixel_data(values, photometric, 8 * values.itemsize)
    dataset.update(attributes)
    dataset.preamble = preamble
    if syntax == pydicom.uid.RLELossless:
        dataset.compress(syntax)
    elif syntax:  # The pixels are not of that syntax, but no decoder gets as far as to see.
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.PixelData = pydicom.encaps.encapsulate([dataset.PixelData])
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()
