"""From a folder of slides to a cohort, with the faults that users of other tools report."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFilter
from pytest import approx

from survcli.data.slides import patch_file
from survcli.data.slides.cutting import Cut, cut_all
from survcli.data.slides.finder import SLIDE_SUFFIXES, Finder
from survcli.data.slides.slide import Slide, UnusableError
from survcli.data.slides.tissue import SHARP, find_folds, find_tissue, sharpness
from tests.images import PINK, arguments, embedding, outcomes, slide, stained
from tests.support import QUICK, prepared, refused, shared, survcli

EVERYONE = ("split=none", "data.patch_size=64")


def cut(source, mpp=0.5, size=64, stated=None):
    job = Cut(Path(source), stated, Path("cut", f"{Path(source).name}.h5"), mpp, size, 0.5, None, "drop")
    job.run()
    return job


def pictures(job):
    jpegs = patch_file.read(job.target, np.arange(job.record()["patches"]))
    return np.array([np.asarray(Image.open(io.BytesIO(each))) for each in jpegs])


def survey():
    return pd.read_csv(next(Path("data/slides").glob("*/*-slides.csv")), dtype={"slide": str}).set_index("slide")


def test_patches_are_the_slides_own_pixels_at_their_coordinates():
    image = Image.new("RGB", (1024, 768), (240, 240, 240))
    image.paste(stained(512), (256, 128))
    slide("a.svs", image)
    job = cut("slides/a.svs", size=128)
    coords = patch_file.geometry_of(job.target).coords
    assert sorted(map(tuple, coords)) == [(x, y) for x in range(256, 768, 128) for y in range(128, 640, 128)]
    expected = np.array([np.asarray(image.crop((x, y, x + 128, y + 128))) for x, y in coords])
    assert np.abs(pictures(job) - expected.astype(int)).mean() < 3
    assert Path("cut/previews/a.svs.jpg").exists()


def test_scanners_of_different_resolution_give_the_same_patches():
    image = stained(512)
    slide("fine.svs", image.resize((1024, 1024)), 0.25)
    slide("coarse.svs", image, 0.5)
    fine, coarse = (pictures(cut(f"slides/{name}.svs", mpp=1)) for name in ("fine", "coarse"))
    assert fine.shape == coarse.shape == (16, 64, 64, 3)
    assert np.abs(fine - coarse.astype(int)).mean() < 3
    assert cut("slides/coarse.svs", mpp=0.1).record()["status"] == "too coarse"


def test_what_was_not_scanned_is_white():
    tiles = (None if number == 3 else np.full((256, 256, 3), PINK, np.uint8) for number in range(4))
    tifffile.imwrite("holes.tif", tiles, shape=(512, 512, 3), dtype=np.uint8, tile=(256, 256), compression="zlib")
    region = np.asarray(Slide(Path("holes.tif"), 0.5).read(0, 0, 1, (600, 512)))
    assert (region[300:, 300:] == 255).all()
    assert (region[:, 512:] == 255).all()
    job = cut("holes.tif", size=96, stated=0.5)
    assert pictures(job).min() > 100
    assert not (patch_file.geometry_of(job.target).coords >= 256).all(1).any()


@pytest.mark.parametrize("mpp", [None, 352.8, 0])
def test_a_missing_or_absurd_resolution_is_never_guessed_and_the_table_can_give_it(mpp):
    slide("good.svs")
    slide("odd.svs", mpp=mpp)
    given = *arguments(outcomes(["good", "odd"]).assign(microns=[None, 0.25])), *EVERYONE
    message = refused("prepare", *given)
    assert "odd: no resolution" in message
    assert "data.slide_mpp" in message
    survcli("prepare", *given, "data.slide_mpp=microns")
    assert survey()["patches"].to_dict() == {"good": 64, "odd": 16}


def test_bad_slides_are_named_the_rest_are_cut_and_nothing_trains_on_fewer_unasked():
    for name in ("a", "b", "c", "torn"):
        slide(f"{name}.svs")
    slide("glass.svs", Image.new("RGB", (512, 512), (238, 236, 240)))
    Path("slides/junk.svs").write_text("not a slide")
    with tifffile.TiffFile("slides/torn.svs") as tiff:
        offset = tiff.pages[0].dataoffsets[-1]
    with Path("slides/torn.svs").open("r+b") as file:
        file.seek(offset)
        file.write(bytes(400))
    given = *arguments(outcomes(["junk", "a", "glass", "torn", "b", "lost", "c"])), *EVERYONE
    for command in ("prepare", "train"):
        message = refused(command, *given, *QUICK)
        assert all(
            each in message for each in ("junk: unreadable", "torn: unreadable", "glass: no tissue", "lost: no file")
        )
    assert list(survey().query("status == 'ok'").index) == ["a", "b", "c"]

    skipped = prepared(*given, "data.unusable=skip")
    assert list(skipped.cohort.ids) == ["a", "b", "c"]
    assert any("Left out 4 slides" in note and "4 cases" in note for note in skipped.remarks.notes)


class Crashing(Cut):
    def run(self):
        os._exit(11)


def test_a_decoder_that_crashes_takes_only_its_own_slide():
    slide("a.svs")
    jobs = [
        kind(Path("slides/a.svs").resolve(), None, Path(f"{number}.h5").resolve(), 0.5, 64, 0.5, None)
        for number, kind in enumerate([Crashing, Cut])
    ]
    cut_all(jobs, 1)
    assert [job.record()["status"] for job in jobs] == ["unreadable", "ok"]


def test_shards_add_up_and_only_half_written_or_changed_slides_are_cut_again():
    for name in "abcd":
        slide(f"{name}.svs")
    given = *arguments(outcomes(list("abcd"))), *EVERYONE
    assert "Cutting 2 slides" in survcli("prepare", *given, "--shard", "1/2")
    assert "Cutting 2 slides" in survcli("prepare", *given, "--shard", "2/2")
    assert "Cutting" not in survcli("prepare", *given)
    half = next(Path("data/slides").glob("*/a.h5"))
    half.write_bytes(half.read_bytes()[:20_000])
    slide("b.svs", stained(256))
    assert "Cutting 2 slides" in survcli("prepare", *given)
    assert survey()["patches"].to_dict() == {"a": 64, "b": 16, "c": 64, "d": 64}


def test_an_interrupted_slide_leaves_no_file(monkeypatch):
    slide("a.svs")
    reads = iter(range(20))
    monkeypatch.setattr(Slide, "read", lambda self, *where, read=Slide.read: next(reads) + 1 and read(self, *where))
    with pytest.raises(RuntimeError):
        cut("slides/a.svs")
    assert not list(Path("cut").iterdir())


def test_ids_keep_their_dots_and_leading_zeros():
    names = ["007", "7", "1.10", "1.1", "TCGA-01.ab12"]
    for rows, name in enumerate(names, 1):
        embedding(name, np.ones((rows, 4)))
    cohort = prepared(*arguments(outcomes([*names[:-1], "TCGA-01.ab12.svs"]), "embeddings"), "split=none").cohort
    assert [Path(files[0]).name for files in cohort.slides] == [f"{name}.h5" for name in names]
    assert "7.h5 differs in its leading zeros" in refused("prepare", *arguments(outcomes(["1.1", "07"]), "embeddings"))


def test_a_case_has_one_outcome_one_split_and_its_own_slides():
    frame = outcomes([f"s{number}" for number in range(8)]).assign(case=list("aabcdefg"), split="train")
    for name in frame["slide"]:
        embedding(name, np.ones((2, 4)))

    def attempt(frame):
        return *arguments(frame, "embeddings"), "data.id=case", "split=column"

    assert 'column "time" differs between the slides of a' in refused("prepare", *attempt(frame))
    frame.loc[1, ["time", "event"]] = np.nan
    cohort = prepared(*attempt(frame)).cohort
    assert list(map(len, cohort.slides)) == [2, 1, 1, 1, 1, 1, 1]
    assert 'column "split" differs' in refused("prepare", *attempt(frame.assign(split=["train", "test"] * 4)))
    assert "s2 is listed under b and c" in refused("prepare", *attempt(frame.replace({"s3": "s2"})))


def test_embeddings_of_each_tool_are_read_and_faulty_ones_named():
    embedding("clam", np.ones((3, 4), np.float32))
    embedding("stamp", np.ones((5, 4), np.float16), key="feats")
    embedding("whole", np.ones(4), coords=False)
    embedding("nan", np.array([[1, 2, 3, np.nan], [1, 2, 3, 4]]))
    embedding("wide", np.ones((3, 9)))
    embedding("other", np.ones((3, 4)), key="pixels")
    message = refused("prepare", *arguments(outcomes(["clam", "stamp", "whole", "nan", "wide", "other"]), "embeddings"))
    assert all(
        each in message for each in ("3 of 6", "1 of its 2 patches hold NaN", "wide: another width", "other: no emb")
    )
    assert survey()["patches"][:3].tolist() == [3, 5, 1]


@pytest.mark.parametrize("ink", [(20, 110, 90), (30, 70, 190), (205, 20, 30), (25, 25, 30)])
def test_ink_is_left_out_on_glass_and_on_tissue(ink):
    image = Image.new("RGB", (300, 200), (236, 234, 238))
    image.paste(stained(1024).reduce(8), (20, 36))
    ImageDraw.Draw(image).rectangle((0, 90, 300, 110), fill=ink)
    tissue, found = find_tissue(image, 4)
    assert found[92:108].all()
    assert tissue[40:75, 25:140].all()
    assert not tissue[:, 160:].any()


@pytest.mark.parametrize("stain", [(150, 105, 70), (110, 60, 150), (150, 160, 200), (246, 226, 236)])
def test_dab_haematoxylin_and_pale_eosin_are_tissue(stain):
    assert find_tissue(Image.new("RGB", (60, 60), stain), 8)[0].all()


@pytest.mark.parametrize(
    ("name", "mpp", "inked", "clean"),
    [
        ("tcga-green-pen", 2, [(410, 60), (320, 250), (240, 520)], [(80, 150), (620, 400)]),
        ("tcga-red-pen", 2, [(100, 200), (60, 280), (140, 400)], [(350, 150), (320, 280)]),
        ("wsi-blue-pen", 16, [(160, 67), (156, 115)], [(100, 75), (105, 30)]),
    ],
)
def test_real_pen_marks_are_excluded(name, mpp, inked, clean):
    tissue, ink = find_tissue(Image.open(shared(f"slides/{name}.png")).convert("RGB"), mpp)
    assert all(ink[y, x] and not tissue[y, x] for x, y in inked)
    assert all(tissue[y, x] for x, y in clean)


def test_blurred_patches_are_left_out_and_counted_unless_they_are_asked_for():
    image = stained(512, crowded=True)
    blurred = image.filter(ImageFilter.GaussianBlur(5))
    image.paste(blurred.crop((0, 0, 256, 512)))
    slide("half.svs", image)
    slide("all.svs", blurred)
    given = *arguments(outcomes(["half", "all"])), "split=none", "data.patch_size=128"
    assert "all: blurred" in refused("prepare", *given)
    assert survey().loc["half", ["patches", "blurred", "folded"]].tolist() == [8, 8, 0]
    assert (patch_file.geometry_of(next(Path("data/slides").glob("*/half.h5"))).coords[:, 0] >= 256).all()
    kept = prepared(*given, "data.artefacts=keep").cohort
    assert [patch_file.count(files[0]) for files in kept.slides] == [16, 16]


def test_a_band_with_twice_the_stain_is_a_fold_but_one_of_lymphocytes_is_not():
    pixels = np.array(Image.blend(stained(1024).reduce(4), Image.new("RGB", (256, 256), (200, 80, 150)), 0.5))
    pixels[40:70] = pixels[40:70] / 255 * pixels[100:130]
    pixels[160:190] = (70, 45, 120)
    folds = find_folds(Image.fromarray(pixels), 2, np.ones((256, 256), bool))
    assert folds[45:65].mean() > 0.9
    assert not folds[85:].any()


def test_on_real_slides_the_folds_go_and_the_epidermis_and_sharp_patches_stay():
    skin = cut(shared("slides/cmu-1-small-region.svs"), size=256)
    assert (skin.record()["folded"], skin.record()["blurred"]) == (0, 0)
    for pixels in pictures(skin)[::4]:
        patch = Image.fromarray(pixels)
        assert sharpness(patch.filter(ImageFilter.GaussianBlur(4)), 0.5, 0.5) < SHARP < sharpness(patch, 0.5, 0.5) / 2
    overview = Slide(shared("slides/tcga-cr-7395-01a-01-ts1.svs"), 1).overview(8)
    tissue, _ = find_tissue(overview, 8)
    folds = find_folds(overview, 8, tissue)
    assert all(edge.any() for edge in (folds[200:240, :25], folds[:10, 390:430], folds[415:435, 330:390]))
    assert folds.sum() < 0.02 * tissue.sum()


def test_real_slides_of_three_formats():
    skin, unlabelled = shared("slides/cmu-1-small-region.svs"), shared("slides/tcga-cr-7395-01a-01-ts1.svs")
    assert cut(skin, size=256).record()["patches"] == approx(40, abs=8)
    assert cut(unlabelled).record()["status"] == "no resolution"
    assert pictures(cut(unlabelled, mpp=4, stated=1)).mean((1, 2, 3)).max() < 225
    assert cut(shared("slides/sm_image.dcm")).record()["status"] == "no tissue"


def test_a_tcga_barcode_names_its_case():
    names = [f"TCGA-05-400{case}-01Z-00-DX{number}.ab" for case in range(3) for number in (1, 2)]
    for name in names:
        embedding(name, np.ones((2, 4)))
    cohort = prepared(*arguments(outcomes(names).assign(time=[1, 1, 2, 2, 3, 3]), "embeddings"), "split=none").cohort
    assert list(cohort.ids) == ["TCGA-05-4000", "TCGA-05-4001", "TCGA-05-4002"]


@pytest.mark.parametrize("named_by", ["barcode", "case"])
def test_cases_are_found_without_data_id_in_training_validation_and_prediction(named_by):
    """Whatever else the table has: a repeated row, a slide given by its path, a slide without a barcode."""
    stem = "TCGA-05-4" if named_by == "barcode" else "s"
    names = [f"{stem}{case:03}-01Z-00-DX{number}" for case in range(20) for number in (1, 2)]
    names[0] = f"sub/{names[0]}"
    Path("embeddings/sub").mkdir(parents=True)
    for number, name in enumerate([*names, "other"]):
        embedding(name, np.random.default_rng(number).random((2, 4)))
    frame = pd.DataFrame({"slide_id": [*names, "other"], "case": np.arange(41) // 2, "event": 1})
    frame = pd.concat([frame, frame[5:6]]).assign(time=lambda frame: frame["case"] + 1)
    given = *arguments(frame.drop(columns=["case"] * (named_by == "barcode")), "embeddings"), "data.slide=slide_id"
    assert "21 patients" in survcli("train", *given[:3], *given[4:], "trainer.max_epochs=1", *QUICK, "--out", "run")
    survcli("predict", "run", "cases.csv", "--out", "found.csv")
    assert len(pd.read_csv("found.csv")) == 21
    assert "trained on" in refused("evaluate", "run", "--data", "cases.csv")
    assert "cannot read a.svs" in refused("predict", "run", "a.svs")


def test_one_patient_or_slide_under_two_names_is_refused():
    frame = outcomes(list("abcd")).assign(case=["p1", "p2", "p3", "p4"])
    for name in "abc":
        embedding(name, np.ones((2, 4)))
    Path("embeddings/d.h5").symlink_to("a.h5")
    for cases, more, mentions in (
        (frame, (), "a and d is listed under p1 and p4"),
        (frame.replace({"p4": "P1"}), (), "p1 and P1, which differ only"),
        (frame, ("data.clinical=[case]",), "another role"),
    ):
        assert mentions in refused("prepare", *arguments(cases, "embeddings"), "data.id=case", *more)


def test_dicom_series_of_one_name_are_told_apart():
    for name in ("A/series/0.dcm", "A/series/1.dcm", "B/series/0.dcm"):
        Path("scans", name).parent.mkdir(parents=True, exist_ok=True)
        Path("scans", name).touch()
    finder = Finder("scans", SLIDE_SUFFIXES)
    assert [finder.find(each).parent.as_posix() for each in finder.every_slide()] == [
        "scans/A/series",
        "scans/B/series",
    ]
    with pytest.raises(UnusableError, match="several files"):
        finder.find("series")


def test_what_a_killed_job_left_is_removed_but_not_what_another_is_writing():
    slide("a.svs")
    slide("b.svs")
    given = *arguments(outcomes(["a", "b"])), *EVERYONE
    survcli("prepare", *given)
    (folder,) = Path("data/slides").iterdir()
    for name in (".old.partial", ".new.partial"):
        (folder / name).touch()
    os.utime(folder / ".old.partial", (0, 0))
    assert "cases-slides.csv" in survcli("prepare", *given)
    assert [file.name for file in folder.glob(".*")] == [".new.partial"]
