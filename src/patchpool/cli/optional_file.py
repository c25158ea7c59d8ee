"""`--csv`, which prints a table, or writes it to the file named next."""

import click


class WithOptionalCsvFile(click.Command):
    """Click would take any word after `--csv` as the file to write, even the model or an image."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = [
            "--csv=-" if word == "--csv" and not _names_csv(following) else word
            for word, following in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, words)


def _names_csv(word: str) -> bool:
    return word == "-" or word.lower().endswith(".csv")
