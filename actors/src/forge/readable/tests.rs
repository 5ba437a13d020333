use drover_config::Forge;
use proptest::prelude::*;

use super::*;
use crate::support::invisible::visible;

const GITHUB: Author = Author::Outsider(Forge::Github);
const GITEA: Author = Author::Outsider(Forge::Gitea);
const ALL: [Author; 3] = [Author::Trusted, GITHUB, GITEA];

#[track_caller]
fn assert_hidden(authors: &[Author], cases: &[&str]) {
    for (author, hidden) in authors.iter().flat_map(|author| cases.iter().map(move |case| (author, case))) {
        let text = readable(&format!("Before\n\n{hidden}"), *author);
        assert!(
            text.starts_with("Before") && !text.to_uppercase().contains("SECRET"),
            "{hidden:?} gave {text:?}"
        );
    }
}

#[test]
fn what_a_reader_does_not_see_is_removed() {
    let cases = [
        "<!-- SECRET -->",
        "x <!-- SECRET --> y $<!--SECRET-->$",
        "<!--\n\nSECRET",
        "<?SECRET?> <![CDATA[SECRET]]> <!SECRET>",
        "[//]: # (SECRET)",
        "[^1]: SECRET [^1]",
        "x[^SECRET]\n\n[^SECRET]: first\n\n[^SECRET]: SECRET",
        "![SECRET](https://x/SECRET.png)",
        "[a](https://x 'SECRET')",
        "[](https://x/SECRET) [\u{200b}](https://x/SECRET) [![](i)&nbsp;](https://x/SECRET) <a href='x SECRET'>a</a>",
        "<img alt=SECRET> <div title=\"a>SECRET\" data-x='SECRET'>b</div> <x SECRET>",
        "<script>SECRET</script> <svg><svg></svg>SECRET</svg> <video>SECRET</video>",
        "```rust SECRET\ncode\n```",
        "```a-long-word-that-says-SECRET\ncode\n```",
        "| a |\n|---|\n| b | SECRET |",
        "\x1b]0;SECRET\x07",
    ];
    assert_hidden(&ALL, &cases);
    assert_eq!(
        readable("a\u{200b}b\u{202e}c\u{e0041}d\u{fe01}e&#x200d;f&#xE0042;g\u{3164}", GITEA),
        "abcdefg"
    );
}

#[test]
fn what_a_forge_may_hide_is_removed_from_an_outsiders_text() {
    let anywhere = [
        "a <SECRET> [a](#SECRET)",
        "![[^2]](u)\n\n[^2]: SECRET",
        "<video />\n\nSECRET",
        r"$\phantom{SECRET}$ $$x % SECRET$$",
        "```mermaid\ngraph TD\n%% SECRET\n```",
    ];
    assert_hidden(&[GITHUB, GITEA], &anywhere);
    assert_hidden(&[GITHUB], &["a <template>\n\nSECRET"]);
    assert_hidden(
        &[GITEA],
        &["a <script>\n\nSECRET", "<span style='color:#0000'><span>a</span>SECRET</span>"],
    );
    assert_eq!(readable("Vec<u8> in <script>\n\nmore", GITEA), "Vec<…> in [what is in <script> is left out]");
}

#[test]
fn what_a_reader_sees_stays() {
    let text = "## It fails\n\nIn `Vec<u8>`, **a < b && c > d** with __init__ ~~old~~:\nnext line, Größe 日本, $5 or $x$\n\n\
                ````suggestion\n  <!-- kept -->\n\n\n```\n  x\n````\n\n1. one\n2. two\n\n- [ ] parent\n  - [x] child\n\nEnd";
    for author in ALL {
        assert_eq!(readable(text, author), text);
        assert_eq!(readable(&text.replace('\n', "\r\n"), author), text);
        for (written, seen) in [
            ("[docs](https://x/y) <https://z> &amp; <b>bold</b>", "docs (https://x/y) https://z & bold"),
            ("<details><summary>Log</summary>boom</details>", "Log\nboom"),
            ("<ol><li>a<li>b</ol><h2>c</h2>d", "a\nb\n## c\nd"),
            ("<del>no</del> 10<sup>3</sup> <svg/> after", "~~no~~ 10^3 <svg> after"),
            ("```\nnever closed", "```\nnever closed\n```"),
        ] {
            assert_eq!(readable(written, author), seen);
        }
    }
    assert!(readable("x[^Note]\n\n[^note]: a note", Author::Trusted).ends_with("a note"));
}

#[test]
fn a_tag_in_a_sentence_takes_no_text_with_it_where_it_hides_none() {
    for (author, text) in [
        (Author::Trusted, "Result<Object>, not Option<String>, in <module>: <script> and <video>\n\nstay"),
        (GITHUB, "The <title> of <script> is a Promise<object>\n\nstay"),
        (GITEA, "The <template> has <math>\n\nstay"),
    ] {
        assert_eq!(readable(text, author), text);
    }
}

#[test]
fn deep_or_repeated_markup_gives_text_of_a_bounded_size() {
    for unit in [
        "> ",
        "- ",
        "[",
        "*a ",
        "<div>",
        "<svg>",
        "<a href=https://x>a",
        "[a][b]\n\n[b]: https://x\n",
        "|a",
        "`",
        "$",
        "\x1b]",
    ] {
        let text = unit.repeat((64 << 10) / unit.len());
        for author in ALL {
            assert!(readable(&text, author).len() < 20 * text.len(), "{unit:?}");
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_text_gives_only_visible_characters(
        text in "(<a href=x>|</a>|</?svg>|<!--|\\[\\^1\\]:?|```|\n- |[*_`$!\\[\\]()|>#\n -]|\\PC|\u{200b}|&#1;){0,60}"
    ) {
        for shown in ALL.map(|author| readable(&text, author)) {
            prop_assert_eq!(visible(&shown), shown);
        }
    }
}
