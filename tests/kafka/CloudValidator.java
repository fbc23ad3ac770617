import java.util.Base64;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler;

/** Stands in for managed clusters. It takes MSK's tokens, and asks user "pooled" for extensions. */
public class CloudValidator extends OAuthBearerUnsecuredValidatorCallbackHandler {
    static final Map<String, String> WANTED =
        Map.of("logicalCluster", "lkc-abc123", "identityPoolId", "pool-a,pool-b");

    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        if (callbacks[0] instanceof OAuthBearerExtensionsValidatorCallback login) {
            boolean isPooled = login.token().principalName().equals("pooled");
            if (isPooled && !login.inputExtensions().map().equals(WANTED)) {
                login.error("logicalCluster", "CLUSTER_ID_MISSING_OR_EMPTY");
            }
        } else if (callbacks[0] instanceof OAuthBearerValidatorCallback login
                && !login.tokenValue().contains(".")) {
            String url = new String(Base64.getUrlDecoder().decode(login.tokenValue()));
            if (url.contains("?Action=kafka-cluster%3AConnect&")
                    && url.matches(".*Credential=AKIDEXAMPLE%2F\\d+%2Feu-west-1%2F.*Signature=.*")) {
                long now = System.currentTimeMillis();
                login.token(
                    new BasicOAuthBearerToken(login.tokenValue(), Set.of(), now + 900_000, "iam", now));
            } else {
                login.error("invalid_token", null, null);
            }
        } else {
            super.handle(callbacks);
        }
    }
}
