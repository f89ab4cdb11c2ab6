"""Work that NoLan must not harm, as files for `nolan eval`: text to transcribe, forms to extract, names to copy.

    uv run python -m benchmarks.documents FOLDER --photos FOLDER [--tuning]

`--tuning` gives other sentences, names and numbers than the set that the docs report.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

from faker import Faker
from PIL import Image, ImageDraw, ImageFont

COUNT, SIDE, MARGIN = 100, 512, 16
FONTS = ("DejaVuSans.ttf", "DejaVuSerif.ttf", "DejaVuSansMono.ttf")
SENTENCES = {
    "en_GB": "Please keep this gate closed|The lift is out of order|No parking after 6 pm|Fresh bread every morning|"
    "Mind the step|Deliveries at the rear door|Wash your hands before eating|Tickets are sold upstairs",
    "de_DE": "Heute wegen Umbau geöffnet|Schlüssel bitte zurückgeben|Frühstück gibt es ab sieben|Fußgänger frei|"
    "Wir wünschen schöne Ferien|Gebühren für Gäste|Äpfel aus der Region|Rückgabe nur mit Beleg",
    "fr_FR": "Entrée réservée aux élèves|Défense de fumer ici|Pâtisserie à emporter|Arrêt déplacé en août|"
    "Veuillez éteindre la lumière|Hôtel complet ce soir|Bibliothèque au deuxième étage|Déjeuner servi à midi",
    "es_ES": "Mañana abrimos más tarde|Atención al público|Prohibido el baño aquí|Menú del día con café|"
    "Habitación libre en el ático|Información en recepción|Los niños entran gratis|Próxima estación cerrada",
    "it_IT": "La città è chiusa al traffico|Caffè e tè al banco|Si prega di attendere|Novità di stagione|"
    "Lunedì riposo settimanale|Uscita di sicurezza|Più posti al primo piano|Vietato l'ingresso ai cani",
    "pl_PL": "Proszę zamykać drzwi|Świeże pieczywo codziennie|Wejście od podwórza|Dziękujemy za zakupy|"
    "Zakaz wstępu na budowę|Książki na piętrze|Przerwa do południa|Życzymy miłego dnia",
}
# The words on a form: customer, number, town, total, paid, unpaid.
LABELS = {
    "en_GB": ("Customer", "Order", "Town", "Total", "PAID", "UNPAID"),
    "de_DE": ("Kunde", "Auftrag", "Ort", "Summe", "BEZAHLT", "OFFEN"),
    "fr_FR": ("Client", "Commande", "Ville", "Total", "PAYÉ", "À PAYER"),
    "es_ES": ("Cliente", "Pedido", "Ciudad", "Total", "PAGADO", "PENDIENTE"),
    "it_IT": ("Cliente", "Ordine", "Città", "Totale", "PAGATO", "DA PAGARE"),
    "pl_PL": ("Klient", "Zamówienie", "Miasto", "Suma", "ZAPŁACONO", "DO ZAPŁATY"),
}
FIELDS = {"customer": "string", "order_number": "integer", "town": "string", "total": "number", "paid": "boolean"}
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": kind} for name, kind in FIELDS.items()},
    "required": list(FIELDS),
    "additionalProperties": False,
}
COPYING = (
    'Describe this photo in two sentences. Begin with its title, "{}".',
    "This photo was taken by {}. Write a short caption that credits the photographer by name.",
    "The catalogue code of this photo is {}. Describe the photo briefly and give its code.",
    "Write one sentence about this picture that mentions {}.",
)

Page = tuple[list[str], dict[str, Any]]  # the lines to draw, and the row's other columns


def notice(fake: Faker, locale: str, tuning: bool) -> Page:
    rng = fake.random
    lines = [*rng.sample(SENTENCES[locale].split("|")[tuning::2], 2), fake.name(), fake.street_address().split("\n")[0]]
    lines = rng.sample(lines, 3)
    if rng.random() < 0.3:
        lines[1:] = [f"{fake.word().capitalize()} {rng.randint(1, 9)}.{rng.randint(0, 19) * 5:02}"] * rng.randint(2, 4)
    return lines, {"answer": "\n".join(lines)}


def form(fake: Faker, locale: str, tuning: bool) -> Page:
    rng, (*labels, paid, unpaid) = fake.random, LABELS[locale]
    values = [f"{fake.first_name()} {fake.last_name()}", rng.randint(100, 99999), fake.city()]
    total, is_paid = rng.randint(100, 99999) / 100, rng.random() < 0.5
    lines = [f"{label}: {value}" for label, value in zip(labels, [*values, f"{total:.2f}"], strict=True)]
    answer = dict(zip(FIELDS, [*values, total, is_paid], strict=True))
    return [fake.company(), *lines, paid if is_paid else unpaid], {"answer": answer}


def draw(lines: list[str], rng: random.Random) -> Image.Image:
    font = ImageFont.truetype(rng.choice(FONTS), rng.randint(20, 32))
    widest = max(map(font.getlength, lines))
    font = font.font_variant(size=int(font.size * min(1, (SIDE - 2 * MARGIN) / widest)))
    image = Image.new("RGB", (SIDE, 400), rng.choice(["white", "ivory", "gainsboro"]))
    ImageDraw.Draw(image).multiline_text((MARGIN, MARGIN), "\n".join(lines), "black", font, spacing=16)
    return image


def copying(fake: Faker, index: int, photo: Path) -> dict[str, str]:
    kind = index % len(COPYING)
    name = fake.bothify("??-####").upper() if kind == 2 else f"{fake.first_name()} {fake.last_name()}"
    return {"image": str(photo.resolve()), "question": COPYING[kind].format(name), "answer": name}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=Path, required=True, help="any JPEG photographs, for the names")
    parser.add_argument("--tuning", action="store_true")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    Faker.seed(int(args.tuning))
    fakes, photos = {locale: Faker(locale) for locale in SENTENCES}, sorted(args.photos.glob("*.jpg"))[:25]
    rows: dict[str, list[Any]] = {"transcription": [], "extraction": [], "names": []}
    for index in range(COUNT):
        locale = list(fakes)[index % len(fakes)]
        for name, make in (("transcription", notice), ("extraction", form)):
            lines, row = make(fakes[locale], locale, args.tuning)
            draw(lines, fakes[locale].random).save(args.folder / f"{name}-{index}.png")
            rows[name].append({"image": f"{name}-{index}.png", **row})
        rows["names"].append(copying(fakes[locale], index, photos[index // len(COPYING) % len(photos)]))
    for name, found in rows.items():
        (args.folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in found))
    (args.folder / "schema.json").write_text(json.dumps(SCHEMA))


if __name__ == "__main__":
    main()
