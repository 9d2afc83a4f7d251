//! The style sheet, the script and the icon, which are part of the binary.

use axum::{extract::Path, http::header, response::IntoResponse};

use crate::console::refusal::Refusal;

pub async fn serve(Path(name): Path<String>) -> Result<impl IntoResponse, Refusal> {
    let (kind, text) = match name.as_str() {
        "console.css" => ("text/css; charset=utf-8", include_str!("../assets/console.css")),
        "console.js" => ("text/javascript; charset=utf-8", include_str!("../assets/console.js")),
        "icon.svg" => ("image/svg+xml", include_str!("../assets/icon.svg")),
        _ => return Err(Refusal::not_found("there is no such file")),
    };
    Ok(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=60")], text))
}
