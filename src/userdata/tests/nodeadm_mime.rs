use super::{
    super::nodeadm_mime::{ParseErrorKind::*, read_node_config_parts},
    *,
};

const DOCUMENT: &str = "Content-Type: multipart/mixed; boundary=\"b\"\n\n--b\nContent-Type: text/plain\n\ntext\n--b\n\
                        Content-Type: application/node.eks.aws\n\nconfig\n--b--\n";

/// Whether each document is accepted, and its parts, are the results of Go 1.27's packages as nodeadm calls them.
#[test]
fn results_equal_those_of_go() {
    let quoted_printable = "eks.aws\nContent-Transfer-Encoding: Quoted-Printable\n\n";
    let long_preamble = format!("\"b\"\n\n{}\n", "x".repeat(4096));
    for (from, to, expected) in [
        ("text\n", "text\n--bb\n", Ok(vec!["config"])),
        ("\n", "\r\n", Ok(vec!["config"])),
        ("--b\n", "--b \t\n", Ok(vec!["config"])),
        ("--b--\n", "--b--", Ok(vec!["config"])),
        ("--b--\n", "--b\n", Ok(vec!["config"])),
        ("\"b\"\n\n", "b;\n\npreamble\n", Ok(vec!["config"])),
        ("text/plain\n", "text/plain;\n charset=a\nAny Name: b\n", Ok(vec!["config"])),
        ("application/node.eks.aws", "Application/Node.EKS.aws; a=\"\\\"\"", Ok(vec!["config"])),
        ("application/node.eks.aws", "text/yaml", Ok(vec![])),
        ("eks.aws\n\nconfig", &format!("{quoted_printable}a=3Db=\nc=x"), Ok(vec!["a=bc=x"])),
        ("eks.aws\n\nconfig", &format!("{quoted_printable}a\u{1}"), Err(QuotedPrintable)),
        ("\"b\"", "b/c", Err(DocumentHeader)),
        ("\"b\"\n\n", "\"b\"\n", Err(DocumentHeader)),
        ("; boundary=\"b\"", "", Err(NoBoundary)),
        ("\"b\"\n\n", &long_preamble, Err(LongLine)),
        ("text/plain\n\n", "text/plain\n", Err(PartHeader)),
        ("--b\nContent-Type: text", "--b\n Content-Type: text", Err(PartHeader)),
        ("text/plain\n", "text/plain\nA/B: c\n", Err(PartHeader)),
        ("text/plain", "text/plain; charset", Err(PartContentType)),
        ("text/plain", "text/plain charset=a", Err(PartContentType)),
        ("text/plain", "text/plain; a=1; a=2", Err(PartContentType)),
        ("text\n", "text\n--b text\n", Err(Delimiter)),
        ("--b--\n", "--b--\r\n", Err(Delimiter)),
        ("--b--\n", "", Err(Unclosed)),
    ] {
        let document = DOCUMENT.replace(from, to);
        let result = read_node_config_parts(document.as_bytes());
        let bodies =
            result.as_ref().map(|parts| parts.iter().map(|part| str::from_utf8(&part.body).unwrap()).collect());
        assert_eq!(bodies.map_err(|error| error.kind), expected, "{document:?}");
    }
}

#[test]
fn a_parse_error_is_fatal_only_where_nodeadm_reads_it() {
    let custom = |family| Image::Custom { family: Some(family), is_published_by_eks: true };
    let script = "Content-Type: multipart/mixed; boundary=\"b\"\n\n--b\nContent-Type: text/x-shellscript\n\n\
                  #!/bin/bash\necho hunter2\n--b--\n";
    let no_blank_line = script.replace("script\n\n", "script\n");
    let mixed_line_endings = script.replace("--b--\n", "--b--\r\n");
    for (text, image, expected) in [
        (&no_blank_line, Image::EksChosen(Family::Al2), [].as_slice()),
        (&no_blank_line, Image::EksChosen(Family::Al2023), &[(ERROR, "line 5: nodeadm cannot parse")]),
        (&no_blank_line.replace("echo", "nodeadm init"), custom(Family::Al2023), &[(WARNING, "blank line")]),
        (&mixed_line_endings, Image::EksChosen(Family::Al2023), &[(WARNING, "line ending")]),
        (&mixed_line_endings, custom(Family::Al2023), &[(ERROR, "line 8: nodeadm cannot parse")]),
    ] {
        assert_diagnostics(&check_user_data(Some(&build_user_data(text.as_str())), &image), expected);
    }
}
