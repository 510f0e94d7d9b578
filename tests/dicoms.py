"""DICOM series as scanners write them."""

import numpy as np
import pydicom
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

AXIAL, CORONAL, SAGITTAL = (1, 0, 0, 0, 1, 0), (1, 0, 0, 0, 0, -1), (0, 1, 0, 0, 0, -1)
PHASE = {"ImageType": ["ORIGINAL", "PRIMARY", "P", "ND"], "RescaleSlope": 2, "RescaleIntercept": -4096}


def siemens_phase(volume):
    return (np.angle(volume) / np.pi + 1) * 2048


def write_series(folder, volume, number=1, *, study="p1", first=0, plane=AXIAL, depths=None, name=None, **tags):
    """One classic file for each slice, of 1×1×3 mm voxels. `edit` may change each before it is saved."""
    folder.mkdir(parents=True, exist_ok=True)
    edit = tags.pop("edit", lambda file: None)
    for index, image in enumerate(np.round(volume)):
        file = pydicom.Dataset()
        file.file_meta = pydicom.dataset.FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.SOPClassUID, file.StudyInstanceUID = MRImageStorage, generate_uid(entropy_srcs=[study])
        file.SeriesInstanceUID = generate_uid(entropy_srcs=[study, str(number)])
        file.PatientID, file.Modality, file.Manufacturer, file.ProtocolName = study, "MR", "SIEMENS", "gre"
        file.ImageType, file.StudyDate, file.StudyTime = ["ORIGINAL", "PRIMARY", "M", "ND"], "20200101", "100000"
        file.SeriesNumber, file.InstanceNumber, file.AcquisitionTime = number, first + index + 1, "100500"
        file.EchoTime, file.RepetitionTime, file.PixelSpacing, file.SliceThickness = 2.0, 20, [1, 1], 3
        depth = 3 * index if depths is None else depths[index]
        file.ImageOrientationPatient = list(plane)
        file.ImagePositionPatient = (depth * np.cross(plane[:3], plane[3:])).round(4).astype(float).tolist()
        file.update(tags)
        file.set_pixel_data(image.astype(np.int16), "MONOCHROME2", 16)
        edit(file)
        file.save_as(folder / (name or f"{study}_{number}_{{}}.dcm").format(first + index), enforce_file_format=True)
    return folder
