//! `crdlite conversion-webhook`.

use std::path::PathBuf;

use clap::Args;

use super::read_rules;
use crate::cli::{Failure, logging, real_path, say, stop};
use crate::server::conversion_webhook::ConversionWebhook;

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// A file or a folder with the CRDs that have the rules, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true)]
    files: Vec<PathBuf>,
    /// The address to listen on; port 0 takes a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9443")]
    listen: String,
    /// The certificate to serve, as PEM. It is read again when it changes
    #[arg(long, value_name = "FILE", value_parser = real_path())]
    tls_cert_file: PathBuf,
    /// The key of that certificate, as PEM
    #[arg(long, alias = "tls-private-key-file", value_name = "FILE", value_parser = real_path())]
    tls_key_file: PathBuf,
    #[command(flatten)]
    logging: logging::Options,
}

pub(in crate::cli) async fn run(options: Options) -> Result<(), Failure> {
    options.logging.install();
    let converters = read_rules(&options.files)?;
    let stop = stop::requested(false)?;
    let (certificate, key) = (options.tls_cert_file, options.tls_key_file);
    let webhook = ConversionWebhook::open(converters, &options.listen, certificate, key).await?;
    say(format_args!(
        "crdlite is converting at https://{}/convert",
        webhook.address()?
    ));
    webhook.serve(stop).await;
    Ok(())
}
