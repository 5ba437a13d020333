//! Uploads in their three steps, and downloads.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use serde_json::{Value, json};

use super::super::ledger::{File, items, string};
use super::super::service::{Call, Service};
use super::api::{Outcome, error};
use super::{BOT_TOKEN, Workspace};

pub struct Upload {
    pub file: File,
    /// The length that was announced, until the upload is completed.
    announced: Option<usize>,
}

impl Workspace {
    pub(super) fn keep_file(&mut self, file: File, announced: Option<usize>) -> String {
        let id = self.next_id("F");
        self.files.insert(id.clone(), Upload { file, announced });
        id
    }

    pub(super) fn file_object(&self, id: &str) -> Value {
        let (file, url) = (&self.files[id].file, format!("http://{}/files-pri/{id}", self.address));
        json!({
            "id": id, "name": file.name, "title": file.name, "mimetype": file.media_type, "mode": "hosted",
            "size": file.content.len(), "is_external": false, "file_access": "visible",
            "url_private": url, "url_private_download": format!("{url}/download"),
        })
    }

    pub(super) fn begin_upload(&mut self, arguments: &Value) -> Outcome {
        let length = string(&arguments["length"]).parse().ok().filter(|length| *length > 0);
        let length =
            length.ok_or_else(|| self.refuse("invalid_arguments", "a length that is not above 0"))?;
        let name = string(&arguments["filename"]).into();
        let file = File { name, media_type: "application/octet-stream".into(), content: Vec::new() };
        let id = self.keep_file(file, Some(length));
        Ok(json!({"upload_url": format!("http://{}/upload/v1/{id}", self.address), "file_id": id}))
    }

    pub(super) fn complete_upload(&mut self, arguments: &Value) -> Outcome {
        let channel = arguments.get("channel_id");
        let place = channel.map(|channel| self.destination(channel, &arguments["thread_ts"])).transpose()?;
        let ids: Vec<_> =
            items(&arguments["files"]).iter().map(|file| string(&file["id"]).to_owned()).collect();
        if ids.is_empty() {
            return Err(self.refuse("invalid_arguments", "no files"));
        }
        for id in &ids {
            // An upload can be completed only once.
            let upload = self.files.get_mut(id).filter(|upload| upload.announced.is_some());
            let upload = upload.ok_or_else(|| error("file_not_found"))?;
            if upload.announced.take() != Some(upload.file.content.len()) {
                return Err(self.refuse("file_not_found", "the upload is not of the announced length"));
            }
        }
        if let Some(place) = place {
            let mut arguments = arguments.clone();
            arguments["text"] = string(&arguments["initial_comment"]).into();
            self.add_message(Self::BOT, &place, &arguments, &ids);
        }
        Ok(json!({"files": ids.iter().map(|id| self.file_object(id)).collect::<Vec<_>>()}))
    }

    pub(super) fn answer_file_host(&mut self, call: &Call) -> Response {
        let may_read = call.header("authorization") == format!("Bearer {BOT_TOKEN}")
            && self.scopes.contains(&"files:read");
        match (call.method.as_str(), &call.path.split('/').skip(1).collect::<Vec<_>>()[..]) {
            ("POST", ["upload", "v1", id]) if let Some(upload) = self.files.get_mut(*id) => {
                let part = call.parts.iter().find(|(_, part)| !part.name.is_empty());
                upload.file.content = part.map_or(call.body.to_vec(), |(_, part)| part.content.clone());
                format!("OK - {}", upload.file.content.len()).into_response()
            }
            // A client that follows this takes the sign-in page for the file.
            ("GET", ["files-pri", ..]) if !may_read => {
                (StatusCode::FOUND, [("location", "/")]).into_response()
            }
            ("GET", [""]) => Html("<!DOCTYPE html><title>Sign in</title>").into_response(),
            ("GET", ["files-pri", id, ..]) if let Some(Upload { file, .. }) = self.files.get(*id) => {
                ([("content-type", file.media_type.clone())], file.content.clone()).into_response()
            }
            (method, _) => {
                self.ledger.violations.push(format!("the unknown route {method} {}", call.path));
                StatusCode::NOT_FOUND.into_response()
            }
        }
    }
}
